"""`recommend`."""

from pathlib import Path
from typing import Any

import msgspec

from connectors.errors import StreamrecError
from connectors.files.catalogue import read_users
from connectors.http.messages import MAX_USERS, ManyUsers
from connectors.http_client import WorkerClient
from connectors.list_files import list_writer
from connectors.records import id_of
from streamrec.console import errors, progress
from streamrec.inputs import refuse_overwriting
from streamrec.settings import Settings


def write_lists(settings: Settings, users: Path, output: Path, **options: Any) -> None:
    """`options` are those of `POST /recommendations`."""
    try:
        request = msgspec.convert({"user_ids": [], **options}, ManyUsers)
    except msgspec.ValidationError as error:
        raise StreamrecError(f"{str(error).replace('`$.', '`--')}. See --help.") from None
    refuse_overwriting(output, users)
    client, unknown = WorkerClient(settings.http, settings.plain_token), 0
    with list_writer(output) as write:
        profiles, report = read_users(users, settings.files)
        errors.print(str(report))
        user_ids = list(dict.fromkeys(id_of(profile.user) for profile in profiles))
        with progress("Recommending", len(user_ids)) as advance:
            for at in range(0, len(user_ids), MAX_USERS):
                write(
                    lists := client.recommend(msgspec.structs.replace(request, user_ids=user_ids[at : at + MAX_USERS]))
                )
                unknown += sum(made.session_id is None for made in lists)
                advance(len(lists))
    errors.print(f"Wrote {len(user_ids):,} lists to {output}; {unknown:,} are for users with no history")

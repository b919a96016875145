"""A recommendation list as subscribers receive it."""

from typing import Annotated, Literal

import msgspec

from connectors.records import USER, id_of

Surface = Literal["next_item", "bought_together", "next_order"]
MAX_SIZE = 500


class ListRequest(msgspec.Struct, forbid_unknown_fields=True):
    """What a page asks of a list."""

    surface: Surface = "next_item"
    size: Annotated[int, msgspec.Meta(ge=1, le=MAX_SIZE)] | None = None
    category: str | None = None
    exclude: list[str] = []
    item_id: str | None = None
    cart: list[str] = []


class Recommendations(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    surface: str
    event_id: str | None
    timestamp: int
    session_id: str | None
    position: int
    items: list[str]
    scores: list[float]
    reasons: list[str]
    model: str
    variant: str
    user_id: str | None = None
    anonymous_id: str | None = None

    @property
    def key(self) -> str:
        return self.user_id or self.anonymous_id or ""

    def address_to(self, user: str) -> None:
        if user.startswith(USER):
            self.user_id = id_of(user)
        else:
            self.anonymous_id = id_of(user)


encode_list = msgspec.json.Encoder().encode
encode_lines = msgspec.json.Encoder().encode_lines
decode_list = msgspec.json.Decoder(Recommendations).decode

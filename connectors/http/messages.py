"""What the API takes and gives. These types validate the requests, and the OpenAPI document is made from them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from connectors.lists import MAX_SIZE, ListRequest, Recommendations, Surface
from connectors.records import USER, VISITOR
from connectors.wire import MAX_ID_LENGTH, MAX_ITEMS

MAX_USERS = 1000

TextId = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Id = TextId | int
Ids = Annotated[list[Id], Meta(max_length=MAX_ITEMS)]
Commas = Annotated[list[str], Meta(max_length=MAX_ITEMS, description="Item ids, repeated or separated by commas.")]
Anonymous = Annotated[bool, Meta(description="The id is a visitor's anonymous_id.")]


def name_of(identity: str | int, anonymous: bool) -> str:
    return f"{VISITOR if anonymous else USER}{identity}"


class Checked(Struct, kw_only=True, forbid_unknown_fields=True):
    """A misspelt option is an error, since ignoring it would give a plausible wrong list."""


class ItemOptions(Checked, kw_only=True):
    size: Annotated[int, Meta(ge=1, le=MAX_SIZE, description="By default the setting `size`.")] | None = None
    category: Annotated[str, Meta(description="Only items of this category.")] | None = None
    exclude: Commas = []

    def request(self) -> ListRequest:
        return ListRequest(size=self.size, category=self.category, exclude=self.exclude)


class UserOptions(ItemOptions, kw_only=True):
    surface: Surface = "next_item"
    anonymous: Anonymous = False
    item_id: Annotated[TextId, Meta(description="The item that the page shows.")] | None = None
    cart: Commas = []

    def request(self) -> ListRequest:
        return ListRequest(**{name: getattr(self, name) for name in ListRequest.__struct_fields__})


class ManyUsers(UserOptions, kw_only=True):
    user_ids: Annotated[list[Id], Meta(max_length=MAX_USERS)]


class ManyLists(Struct):
    lists: list[Recommendations]


class Candidates(Checked, kw_only=True):
    """The items to order. With neither id, they are ordered as for an unknown user."""

    items: Ids
    user_id: Id | None = None
    anonymous_id: Id | None = None

    @property
    def user(self) -> str | None:
        if self.user_id is not None:
            return name_of(self.user_id, anonymous=False)
        return None if self.anonymous_id is None else name_of(self.anonymous_id, anonymous=True)


class Namespace(Checked, kw_only=True):
    anonymous: Anonymous = False


class ReceiptOptions(Struct):
    lists: Annotated[bool, Meta(description="Whether an embedded worker returns the lists that it made.")] = True


class Refusal(Struct):
    index: int
    reason: str
    detail: str


class Receipt(Struct):
    """An embedded worker gives each outcome and the lists. A Kafka worker counts what it has `queued` in a topic."""

    accepted: int = 0
    duplicate: int = 0
    skipped: int = 0
    queued: int = 0
    rejected: list[Refusal] = []
    lists: list[Recommendations] = []


class Status(Struct):
    status: Literal["ok", "ready"]


class Failure(Struct):
    error: str

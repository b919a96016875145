import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.records import Event, ItemUpdate, Kind, Rejected, Skipped
from connectors.wire import WireEvent, decode_event, decode_item, to_wire
from streams.messages import ROUTED_FORMAT, Routed

NOON = 1_772_366_400_000


def decode(record, default=Kind.CLICK, position="here"):
    return decode_event(
        None, record if isinstance(record, bytes) else json.dumps(record).encode(), default, 5, position
    )


@pytest.mark.parametrize(
    "timestamp",
    [
        "2026-03-01T12:00:00Z",
        "2026-03-01 12:00",
        "2026-03-01T21:00:00+09:00",
        NOON // 1000,
        NOON,
        NOON * 1000,
        str(NOON),
    ],
)
def test_every_spelling_of_a_time_gives_one_time_and_one_id(timestamp):
    event = decode({"user_id": 7, "item_id": 7.0, "timestamp": timestamp}, position=str(timestamp))
    assert event == decode({"user_id": "7", "item_id": "7", "timestamp": NOON, "unknown": [1]})
    assert (event.user, event.items, event.time) == ("u:7", ["7"], NOON)


def test_defaults_come_from_the_record_and_the_topic():
    assert decode({"session_id": "s", "item_id": "007"}) == Event("a:s", "here", Kind.CLICK, 5, ["007"], session_id="s")
    assert decode({"order_id": "o", "item_id": 1}).kind is Kind.PURCHASE
    assert decode({"user_id": 1, "item_id": 1}, Kind.PURCHASE).kind is Kind.PURCHASE
    assert decode({"user_id": 1, "item_id": 1, "quantity": -1}, Kind.PURCHASE).kind is Kind.REFUND
    assert decode({"type": "newsletter"}) == Skipped()


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b"\xff\xfe", "bad_json"),
        (b'{"user_id": 1, "x": ' + b"[" * 100_000, "bad_json"),
        ([], "bad_field"),
        ({"user_id": True, "item_id": 1}, "bad_field"),
        ({"user_id": 1e20, "item_id": 1}, "bad_field"),
        ({"user_id": 1, "item_id": 1, "price": "nan"}, "bad_field"),
        ({"user_id": "", "item_id": 1}, "no_user"),
        ({"user_id": 1, "items": [{"price": 1}]}, "no_item"),
        ({"user_id": 1, "item_id": 1, "timestamp": "12/1/2010"}, "bad_timestamp"),
        ({"user_id": 1, "item_id": "x" * 257}, "id_too_long"),
        ({"user_id": 1, "items": list(range(2001))}, "too_many_items"),
        ({"user_id": 1, "item_id": 1, "query": "x" * 600_000}, "too_large"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_record_is_rejected_with_its_reason(record, reason):
    assert decode(record).reason == reason


def test_an_item_is_named_by_its_field_or_its_key_and_a_null_record_deletes_it():
    assert decode_item(b"k", b'{"item_id": 7, "price": null}') == ItemUpdate("7", {"price": None})
    assert decode_item(b"k", None) == ItemUpdate("k", None)
    assert decode_item(None, b"{}").reason == "no_id"


FIELDS = st.sampled_from(WireEvent.__struct_fields__)
VALUES = st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=8), st.lists, max_leaves=3)


@given(st.dictionaries(FIELDS, VALUES))
def test_any_object_decodes_to_something_that_can_be_routed_and_sent_again(fields):
    raw = json.dumps({"user_id": "u", "item_id": "i"} | fields).encode()
    for record in (decode(raw), decode_item(None, raw)):
        routed = Routed(0, [], [(0, 0, record)])
        assert ROUTED_FORMAT.decode(ROUTED_FORMAT.encode(routed)) == routed
    if not isinstance(event := decode(raw), Rejected | Skipped):
        again = decode(msgspec.json.encode(to_wire(event)))
        assert (again.user, again.event_id, again.time, again.items) == (
            event.user,
            event.event_id,
            event.time,
            event.items,
        )


@pytest.mark.parametrize("depth", [40, 984, 5000])
def test_deep_nesting_is_rejected_before_it_can_break_a_later_decoder(depth):
    assert isinstance(decode_item(b"k", b'{"x": %s}' % (b"[" * depth + b"]" * depth)), Rejected)

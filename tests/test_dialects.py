import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.decoding import Decoder, InputConfig, native
from connectors.errors import StreamrecError
from connectors.files.events import read_events
from connectors.files.options import FileOptions
from connectors.records import Event, ItemUpdate, Kind, Rejected, Skipped, UserUpdate
from connectors.wire import to_wire
from streams.messages import ROUTED_FORMAT, Routed

NOON = 1_772_366_400_000
PAGE = (Path(__file__).parents[1] / "docs/formats.md").read_text()
SEGMENT, GA4 = InputConfig(format="segment"), InputConfig(format="ga4")
MAPPED = InputConfig(**tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])["input"])


def decode(config, record, role="events", key=None):
    value = record if isinstance(record, bytes | None) else json.dumps(record).encode()
    return Decoder(config).decode(role, key, value, 5, "here")


def track(event, number=0, **properties):
    call = {"type": "track", "event": event, "messageId": f"m{number}", "userId": None, "anonymousId": "v"}
    return call | {"timestamp": f"2026-03-01T12:00:{number:02}.000Z", "properties": properties}


def identify(number=0, **fields):
    return track(None, number) | {"type": "identify"} | fields


def ga4_row(name, number=0, order="(not set)", items=("a",), **fields):
    slots = {"string_value": None, "int_value": None}
    return {
        "event_date": "20260301",
        "event_timestamp": f"{NOON + number}123",
        "event_name": name,
        "event_params": [
            {"key": "search_term", "value": slots | {"string_value": "mug" if name == "search" else None}},
            {"key": "ga_session_id", "value": slots | {"int_value": "55"}},
        ],
        "user_id": None,
        "user_pseudo_id": "12.340",
        "ecommerce": {"transaction_id": order},
        "items": [{"item_id": item, "price": "58.0", "quantity": "2"} for item in (*items, "(not set)")],
    } | fields


def read_log(path, rows, config, **options):
    path.write_text("\n".join(map(json.dumps, rows)))
    log = read_events(path, FileOptions(**options), config)
    return [event for batch in log.batches() for event in batch], log.report


@pytest.mark.parametrize(
    ("call", "kind", "items"),
    [
        (track("Product Viewed", product_id="a", sku="b"), Kind.CLICK, ["a"]),
        (track("product clicked", product_id=None, sku=7), Kind.CLICK, ["7"]),
        (track("Viewed Product", sku="a") | {"type": "Track"}, Kind.CLICK, ["a"]),
        (track("Product Added", product_id="a", order_id="o"), Kind.CART, ["a"]),
        (track("Product Removed", product_id="a"), Kind.UNCART, ["a"]),
        (track("Product Reviewed", product_id="a", rating="5"), Kind.RATING, ["a"]),
        (track("Product List Viewed", products=[{"product_id": "a"}, {"sku": "b"}]), Kind.IMPRESSION, ["a", "b"]),
        (track("Products Searched", query={"colour": "blue"}), Kind.SEARCH, []),
        (track("Order Refunded", order_id="o"), Kind.REFUND, []),
    ],
)
def test_a_segment_call_gives_its_kind_and_items(call, kind, items):
    event = decode(SEGMENT, call, "purchases")
    assert (event.user, event.event_id, event.time, event.kind, event.items) == ("a:v", "m0", NOON, kind, items)


def test_a_rudderstack_order_keeps_its_lines_ids_and_time():
    products = [{"product_id": "a", "price": "19.90", "quantity": 2}, {"product_id": "b"}]
    call = track("Order Completed", order_id=50, products=products) | {"userId": "u", "context": {"sessionId": 17}}
    call["originalTimestamp"] = call.pop("timestamp")
    expected = Event("u:u", "m0", Kind.PURCHASE, NOON, ["a", "b"], False, "17", "50", [19.9, None], [2, None], "v")
    assert decode(SEGMENT, call) == expected


@pytest.mark.parametrize(
    ("config", "record"),
    [
        (SEGMENT, track("Cart Viewed", products="not even a list", price="free")),
        (SEGMENT, track("Forget")),
        (SEGMENT, track("Click")),
        (SEGMENT, track("Product Viewed") | {"type": "screen"}),
        (SEGMENT, {"type": "page", "anonymousId": "v"}),
        (SEGMENT, identify(traits={"email": "a@example.com"})),
        (GA4, ga4_row("click", items=())),
        (GA4, ga4_row("session_start")),
        (GA4, ga4_row("view_item", user_pseudo_id=None, event_params=[])),
        (MAPPED, {"action": "scrolled"}),
        (InputConfig(format="segment", event_names={"product_clicked": "skip"}), track("Product Clicked", sku="a")),
    ],
)
def test_what_is_no_concern_of_ours_is_skipped(config, record):
    assert decode(config, record) == Skipped()


@pytest.mark.parametrize(
    ("config", "record", "reason"),
    [
        (SEGMENT, track("Product Viewed", name="Mug"), "no_item"),
        (SEGMENT, track("Product Viewed", sku="a") | {"anonymousId": "undefined"}, "no_user"),
        (SEGMENT, track("Product Viewed", sku="a", price="free"), "bad_field"),
        (SEGMENT, {"batch": [track("Product Viewed", sku="a")]}, "bad_field"),
        (SEGMENT, identify(userId="u", traits={"points": 2**70}), "bad_field"),
        (SEGMENT, {"hello": 1}, "no_user"),
        (GA4, [], "bad_field"),
        (GA4, ga4_row("view_item", event_timestamp="soon"), "bad_timestamp"),
        (GA4, ga4_row("view_item", padding="x" * 600_000), "too_large"),
        (None, {"type": "identify", "user_id": "u", "traits": [1]}, "bad_field"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rejection_holds_the_original_bytes(config, record, reason):
    rejected = decode(config, record, key=b"k")
    assert (rejected.reason, rejected.key, rejected.value) == (reason, b"k", json.dumps(record).encode())


def test_a_login_links_the_ids_and_keeps_no_personal_traits():
    personal = ["email", "firstName", "last_name", "name", "Phone Number", "username", "birthday", "postalCode", "ip"]
    kept = {"plan": "gold", "age": 31, "gender": "f", "vip": True, "membership": None}
    traits = dict.fromkeys(personal, "x") | {"address": {"city": "x"}, "contact": "a@example.com"} | kept
    expected = Event("u:u", "m0", Kind.IDENTIFY, NOON, [], anonymous_id="v", traits=kept)
    assert decode(SEGMENT, identify(userId="u", traits=traits)) == expected
    assert decode(SEGMENT, identify(userId="u", context={"traits": traits})) == expected
    unread = InputConfig(format="segment", fields={"traits": ""})
    assert decode(unread, identify(userId="u", traits=traits)).traits is None
    alias = decode(SEGMENT, identify(type="alias", userId="u", previousId="earlier"))
    assert (alias.kind, alias.user, alias.anonymous_id) == (Kind.IDENTIFY, "u:u", "earlier")


def test_logins_from_two_devices_at_one_time_are_two_events():
    logins = [{"type": "identify", "user_id": "u", "anonymous_id": device, "timestamp": NOON} for device in "ab"]
    assert len({decode(None, login).event_id for login in logins}) == 2


def test_the_manuals_mapping_reads_its_example():
    order = decode(MAPPED, re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1].encode())
    assert (order.user, order.kind, order.time, order.order_id) == ("u:7", Kind.PURCHASE, NOON, "o1")
    assert (order.items, order.quantities) == (["sku-7"], [2])
    view = decode(MAPPED, {"action": "SEEN", "who": {"cookie": "", "device": "d"}, "article.code": "007"})
    assert view == Event("a:d", "here", Kind.CLICK, 5, ["007"])


def test_a_path_picks_from_lists_and_a_type_may_be_a_number():
    config = InputConfig(fields={"item_id": "hits.1.id", "user_id": "tags.who"}, event_names={4: "cart"})
    event = decode(config, {"type": 4, "hits": [{}, {"id": 9}], "tags": [{"key": "who", "value": "u"}]})
    assert (event.user, event.kind, event.items) == ("u:u", Kind.CART, ["9"])


def test_renamed_item_fields_are_set_cleared_or_left_alone():
    config = InputConfig(
        item_fields={"item_id": "sku", "price": "price.net", "title": "name"}, user_fields={"user_id": "id"}
    )
    full = {"sku": 7, "price": {"net": 2.5}, "name": "Mug", "brand": "b"}
    assert decode(config, full, "items") == ItemUpdate("7", {"price": 2.5, "title": "Mug", "brand": "b"})
    assert decode(config, {"sku": 7, "name": None}, "items") == ItemUpdate("7", {"title": None})
    assert decode(config, None, "items", b"7") == ItemUpdate("7", None)
    assert decode(config, native({"item_id": "a", "sku": 7}), "items") == ItemUpdate("a", {"sku": 7})
    assert decode(config, {"id": 7, "age": 3}, "users") == UserUpdate("u:7", {"age": 3})


@pytest.mark.parametrize("config", [None, SEGMENT, GA4, MAPPED])
def test_what_send_writes_is_native_in_every_format(config):
    order = Event("u:u", "e", Kind.PURCHASE, NOON, ["a", "NA"], False, "s", "o", [1.5, None], [2, None], "v")
    for event in (order, Event("u:u", "e", Kind.IDENTIFY, NOON, [], anonymous_id="v", traits={"name": "kept"})):
        assert decode(config, native(to_wire(event))) == event
    assert decode(config, native(to_wire(order)), "history").silent


@pytest.mark.parametrize("config", [SEGMENT, GA4])
def test_a_record_without_the_formats_keys_is_native(config):
    assert decode(config, {"user_id": "u", "item_id": "a"}) == Event("u:u", "here", Kind.CLICK, 5, ["a"])


def test_a_request_is_split_into_its_records():
    calls = [track("Product Viewed", sku="a"), identify()]
    envelope = json.dumps({"batch": calls}).encode()
    for body in (envelope, json.dumps(calls).encode()):
        assert [json.loads(part) for part in Decoder(SEGMENT).split("events", body)] == calls
    assert Decoder(SEGMENT).split("items", envelope) == Decoder().split("events", envelope) == [envelope]


def test_a_file_of_segment_calls_gives_the_events_of_the_topic(tmp_path):
    order = track("Order Completed", 3, order_id="o", products=[{"product_id": "a", "price": 2}])
    calls = [
        identify(0, userId="u", traits={"plan": "gold", "name": "x"}),
        track("Product Viewed", 1, sku="007"),
        order,
    ]
    rows = [calls[0], {"batch": [calls[1], track("Click", 2)]}, order, order]
    events, report = read_log(tmp_path / "calls.jsonl", rows, SEGMENT)
    assert events == [decode(SEGMENT, call) for call in calls]
    assert (report.read, report.used, report.skipped) == (5, 4, {"Click": 1})
    with pytest.raises(StreamrecError, match=r"input\.format=segment"):
        read_log(tmp_path / "calls.jsonl", calls, InputConfig())


@pytest.mark.parametrize("config", [GA4, InputConfig()])
def test_ga4_rows_give_the_same_events_in_a_file_and_on_a_topic(tmp_path, config):
    rows = [
        ga4_row("view_item"),
        ga4_row("search", 1, items=()),
        ga4_row("login", 2, items=(), user_id="u"),
        ga4_row("purchase", 3, "t1", "ab", user_id="u"),
    ]
    events, report = read_log(tmp_path / "ga4.json", [*rows, ga4_row("click", items=())], config)
    assert events == [decode(GA4, row) for row in rows]
    assert [event.kind for event in events] == [Kind.CLICK, Kind.SEARCH, Kind.IDENTIFY, Kind.PURCHASE]
    assert (events[0].session_id, events[1].query, events[3].order_id, events[3].prices) == (
        "55",
        "mug",
        "t1",
        [58, 58],
    )
    assert (report.skipped, report.rejected) == ({"click": 1}, {})


def test_a_table_is_read_by_its_columns_whatever_the_format(tmp_path):
    (path := tmp_path / "log.csv").write_text("visitorid,sku\nv,a")
    (events,) = read_events(path, FileOptions(), MAPPED).batches()
    assert [(event.user, event.items) for event in events] == [("a:v", ["a"])]


KEYS = st.sampled_from(
    [
        *track(""),
        *ga4_row(""),
        *re.findall(r"\w+", f"{MAPPED.fields} products sku price traits context batch key value"),
    ]
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.sampled_from(["", "a", "identify"])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=5)


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_damage_gives_one_record_that_can_be_routed(damage):
    for config, whole in (
        (SEGMENT, track("Order Completed", products=[{"sku": "a"}])),
        (SEGMENT, identify(userId="u")),
        (GA4, ga4_row("purchase")),
        (MAPPED, {"action": "seen", "who": {"account": 1}, "article": {"code": 1}}),
    ):
        record = decode(config, whole | damage)
        assert not isinstance(record, Rejected) or record.reason != "internal_error"
        routed = Routed(0, [], [(0, 0, record)])
        assert ROUTED_FORMAT.decode(ROUTED_FORMAT.encode(routed)) == routed


def test_the_settings_load_without_heavy_libraries():
    heavy = "{'polars', 'aiohttp', 'fastavro', 'torch'}"
    check = f"import sys, connectors.decoding; sys.exit(bool({heavy} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", check], check=True)

from collections import Counter

import pytest

from connectors.records import ItemUpdate
from models.history import DAY_MS
from streamrec.settings import load_settings
from streamrec.shop import Shop
from streams.replica import Replica
from streams.serving.previews import Previews
from tests.rig import T0, Rig, event, shop_events

SURFACES = ("next_item", "bought_together", "next_order")
LATER = T0 + 10**7
ITEMS = {
    name: {**fields, "brand": fields["title"].split()[0], "group_id": fields["title"].split(maxsplit=1)[1]}
    for name, fields in Shop(0).items.items()
}


def stocked(folder, *assignments):
    rig = Rig(folder, **load_settings(None, list(assignments)).model_dump(exclude_unset=True))
    rig.feed(*(ItemUpdate(name, fields) for name, fields in ITEMS.items()))
    rig.feed_slowly([*shop_events(800), *(event(f"x{n}", "stray", T0 + 800_000) for n in range(40))], 200)
    return rig


def lists_of(rig, user="ann"):
    """On every surface, emitted and on request."""
    rig.feed(event(user, "sku-5", LATER), event(user, "sku-9", LATER + 1, type="purchase"))
    emitted = rig.feed(event(user, "sku-1", LATER + 2, type="purchase"), surface=None)
    assert [made.surface for made in emitted] == list(SURFACES)
    return [made.items for made in emitted + [rig.preview(user, LATER + 3, surface=surface) for surface in SURFACES]]


def most(field, items):
    return max(Counter(ITEMS[item][field] for item in items if item in ITEMS).values())


@pytest.mark.parametrize(
    ("assignment", "holds"),
    [
        ("rules.block.item_id=sku-13,stray", lambda items: not {"sku-13", "stray"} & set(items)),
        ("rules.block.brand=black", lambda items: all(ITEMS.get(i, {}).get("brand") != "Black" for i in items)),
        ("rules.catalogue_only=true", lambda items: "stray" not in items),
        ("rules.categories=Garden", lambda items: {ITEMS.get(i, {}).get("category") for i in items} == {"Garden"}),
        ("rules.one_per_group=true", lambda items: most("group_id", items) == 1),
        ("rules.max_per_category=4", lambda items: most("category", items) <= 4),
        ("rules.max_per_brand=5", lambda items: most("brand", items) <= 5),
        ("rules.hide_viewed=true", lambda items: "sku-5" not in items),
        ("rules.hide_bought=true", lambda items: "sku-9" not in items),
    ],
)
def test_a_rule_holds_on_every_surface_and_the_lists_stay_full(tmp_path, unruled, assignment, holds):
    lists = lists_of(stocked(tmp_path, assignment))
    assert [(holds(items), len(set(items))) for items in lists] == [(True, 20)] * 6
    assert not all(map(holds, unruled))


@pytest.fixture(scope="module")
def unruled(tmp_path_factory):
    return lists_of(stocked(tmp_path_factory.mktemp("unruled")))


def test_viewed_and_bought_items_are_hidden_separately_and_by_surface(tmp_path):
    next_item, _, next_order, *_ = lists_of(stocked(tmp_path, "rules.hide_bought=next_item"))
    assert ("sku-5" in next_item, "sku-9" in next_item, "sku-9" in next_order) == (True, False, True)


def test_a_purchase_stays_hidden_after_it_has_left_the_history(tmp_path):
    rig = stocked(tmp_path, "rules.hide_bought=true")
    rig.feed(event("ann", "sku-5", type="purchase"), *(event("ann", "sku-99", T0 + n) for n in range(1, 400)))
    bought, other = (made.items for made in rig.feed(event("ann", "sku-1", LATER), event("bob", "sku-1", LATER)))
    assert ("sku-5" in bought, "sku-5" in other) == (False, True)


def test_a_boost_multiplies_the_score(tmp_path, unruled):
    item = unruled[0][10]
    assert lists_of(stocked(tmp_path, f"rules.boost.item_id.{item}=1000"))[0][0] == item


def test_caps_that_cannot_fill_a_list_are_still_kept(tmp_path):
    lists = lists_of(stocked(tmp_path, "rules.max_per_category=2", "rules.catalogue_only=true"))
    assert {len(items) for items in lists} == {12}


def test_many_variants_of_few_products_still_fill_a_capped_list(tmp_path):
    rig = Rig(tmp_path, rules={"one_per_group": True, "max_per_category": 10})
    rig.feed(*(ItemUpdate(f"i{n}", {"category": f"c{n // 900}", "group_id": n // 30}) for n in range(1800)))
    assert len(rig.feed(event("ann", "other"))[0].items) == 20


def test_no_surface_lists_an_item_that_comes_later_in_its_batch(tmp_path):
    lists = Rig(tmp_path).feed(event("ann", "mug", type="purchase"), event("bob", "later"), surface=None)
    assert [made.items for made in lists[:3]] == [[], [], ["mug"]]


def test_an_unavailable_item_leaves_every_surface(tmp_path, unruled):
    rig, gone = stocked(tmp_path), {items[0] for items in unruled}
    rig.feed(*(ItemUpdate(item, {"available": False}) for item in gone))
    assert [(len(items), gone & set(items)) for items in lists_of(rig)] == [(20, set())] * 6


def test_rules_apply_to_a_snapshot_that_was_taken_without_them(tmp_path):
    blob, config = stocked(tmp_path).replica.snapshot(), load_settings(None, ["rules.categories=coffee, Desk"])
    (replica := Replica(config)).restore(blob)
    allowed = replica.names[~replica.rules.barred[: len(replica.names)]]
    assert Counter(ITEMS[name]["category"] for name in allowed) == {"Coffee": 24, "Desk": 24}


def test_a_request_narrows_by_category_and_excludes(tmp_path):
    rig = stocked(tmp_path)
    rig.feed(ItemUpdate("sku-30", {"category": "Outdoors > Camping Gear/Tents"}))
    made = rig.preview("ann", item_id="sku-1", category="garden", exclude=["sku-100"], size=30)
    assert {ITEMS[item]["category"] for item in made.items} == {"Garden"}
    assert (len(made.items), "sku-100" in made.items) == (23, False)
    found = [rig.preview("ann", category=name).items for name in ("Outdoors", "camping gear/tents", "Gear")]
    assert found == [["sku-30"], ["sku-30"], []]


def test_ranking_the_callers_own_items_keeps_them_all_but_the_barred(tmp_path):
    rig = stocked(tmp_path, "rules.block.item_id=sku-2")
    rig.feed(event("ann", "sku-1", LATER))
    asked = ["new", "sku-99", "sku-2", "sku-1", "sku-5", "sku-5"]
    made = Previews(rig.engine).rank("u:ann", rig.local.shard.user("u:ann"), asked, LATER)
    assert (made.items[0], set(made.items[1:3]), made.items[3:]) == ("sku-5", {"sku-1", "sku-99"}, ["new"])


@pytest.mark.parametrize(
    "fields", [{"title": "Mocha Pot", "category": "Coffee"}, {"title": "Black Grinder Deluxe", "category": "New"}]
)
def test_a_new_item_is_listed_beside_its_kind_before_its_first_click(tmp_path, fields):
    rig = stocked(tmp_path)
    rig.feed_slowly([event(f"y{n}", "sku-140", T0 + 2 * DAY_MS) for n in range(9)])
    rig.feed(ItemUpdate("fresh", fields))
    near, far = rig.feed(event("ann", "sku-1", T0 + 2 * DAY_MS), event("bob", "sku-100", T0 + 2 * DAY_MS))
    assert (near.reasons[near.items.index("fresh")], "fresh" in far.items) == ("new_arrival", False)
    assert near.scores == sorted(near.scores, reverse=True)

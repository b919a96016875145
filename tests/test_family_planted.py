"""Each model finds a planted structure in held-out data, from several seeds, and fails without what it rests on."""

import numpy as np
import pytest

from models.family.base import unit
from tests.family import SEEDS, build, dataset, keys, scores

GROUPS, SIZE = 4, 10
ITEMS = range(GROUPS * SIZE)
GROUP_OF = np.arange(GROUPS * SIZE) // SIZE
NEW_USERS = {f"new{group}": range(group * SIZE, group * SIZE + 3) for group in range(GROUPS)}
UNSEEN = np.arange(GROUPS * SIZE) % SIZE >= 3

pytestmark = pytest.mark.parametrize("seed", SEEDS)


def crowd(seed, users=120, grouped=True):
    rng = np.random.default_rng(seed)
    groups = rng.integers(GROUPS, size=(users, 1 if grouped else 5))
    return {f"u{user}": (groups[user] * SIZE + rng.permutation(SIZE)[:5]).tolist() for user in range(users)}


def share_in_own_group(found, groups=GROUP_OF[UNSEEN]):
    """Of the best items of `GROUPS` users, one of each group. Chance gives a quarter."""
    best = np.argsort(-found, axis=1, kind="stable")[:, : len(groups) // GROUPS]
    return (groups[best] == np.arange(GROUPS)[:, None]).mean()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("user-knn", {}),
        ("item-knn", {"similarity": "pearson"}),
        ("cluster", {"clusters": 8}),
        *((name, {"factors": 4}) for name in ("svd", "pca", "pmf", "nmf")),
        ("item2vec", {"epochs": 3}),
        ("dssm", {"layers": (32, 16)}),
        ("youtube", {"width": 16}),
        ("youtube", {"width": 16, "form": "published"}),
        ("gmf", {"factors": 8}),
        ("mlp", {"epochs": 20}),
        ("neumf", {"factors": 8}),
        ("neumf", {"factors": 8, "pretrain": True}),
    ],
)
def test_a_new_user_gets_their_groups_items_only_if_users_keep_to_groups(name, settings, seed):
    planted, shuffled = (build(name, seed, **settings).fit(dataset(crowd(seed, grouped=g))) for g in (True, False))
    assert share_in_own_group(scores(planted, NEW_USERS, ITEMS)[:, UNSEEN]) > 0.9
    assert share_in_own_group(scores(shuffled, NEW_USERS, ITEMS)[:, UNSEEN]) < 0.6


@pytest.mark.parametrize(
    ("name", "settings", "ablated"),
    [
        ("user-knn", {"similarity": "pearson"}, {"similarity": "cosine", "neighbours": 1000}),
        ("item-knn", {"neighbours": 3}, {"neighbours": 1000}),
        ("cluster", {"clusters": 8}, {"clusters": 1}),
        *((name, {"factors": 4}, {"factors": 1}) for name in ("svd", "pca", "pmf", "nmf")),
    ],
)
def test_a_new_users_ratings_are_foreseen(name, settings, ablated, seed):
    rng = np.random.default_rng(seed)
    truth = np.where(np.arange(GROUPS)[:, None] == GROUP_OF, 5.0, 2.0)
    users = {u: {i: truth[u % GROUPS, i] + rng.normal(0, 0.2) for i in rng.permutation(40)[:32]} for u in range(100)}
    new = {f"new{group}": {i: truth[group, i] for i in ITEMS if i % SIZE < 8} for group in range(GROUPS)}

    def error(**own):
        found = scores(build(name, seed, feedback="ratings", **own).fit(dataset(users)), new, ITEMS)
        return np.sqrt(np.square(found - truth)[:, np.arange(40) % SIZE >= 8].mean())

    assert error(**settings) < 0.5 and error(**ablated) > 0.9


WORDS = {
    "latin": [
        "coffee kettle grinder espresso",
        "tent lantern stove hammock",
        "shoes socks jacket trail",
        "pen ink pad",
    ],
    "korean": ["커피 주전자 분쇄기 원두", "텐트 랜턴 침낭 버너", "운동화 양말 재킷 등산", "만년필 잉크 공책"],
    "chinese": ["咖啡 水壶 磨豆机 滤纸", "帐篷 营灯 睡袋 炉具", "跑鞋 袜子 外套 越野", "钢笔 墨水 本子"],
}


def shelf(seed, script="latin"):
    """The items of `crowd`, then two of each group that nobody has chosen."""
    rng, groups = np.random.default_rng(seed), [*GROUP_OF.tolist(), *np.arange(GROUPS).repeat(2).tolist()]
    titles = [(" " * (script == "latin")).join(rng.permutation(WORDS[script][g].split())[:3]) for g in groups]
    vectors = np.eye(GROUPS)[groups] + rng.normal(0, 0.1, (len(groups), GROUPS))
    described = enumerate(zip(titles, groups, vectors.tolist(), strict=True))
    return {str(i): {"title": title, "aisle": f"a{group}", "vector": vector} for i, (title, group, vector) in described}


@pytest.mark.parametrize(
    ("name", "settings", "script"),
    [
        *(("text", {}, script) for script in WORDS),
        ("text", {"encoder": "doc2vec", "epochs": 30}, "korean"),
        ("text", {"encoder": "vector"}, "latin"),
        ("content", {}, "latin"),
        ("dssm", {"layers": (32, 16)}, "korean"),
        ("convmf", {"network": "autoencoder", "factors": 8, "sweeps": 6, "item_penalty": 3}, "latin"),
    ],
)
def test_only_content_places_an_item_that_nobody_has_chosen(name, settings, script, seed):
    data, groups = dataset(crowd(seed), shelf(seed, script)), np.arange(GROUPS).repeat(2)
    assert share_in_own_group(scores(build(name, seed, **settings).fit(data), NEW_USERS, range(40, 48)), groups) == 1
    assert not scores(build("item2vec", seed, epochs=1).fit(data), NEW_USERS, range(40, 48)).any()


def test_a_retitled_item_moves(seed):
    catalogue, model = shelf(seed), build("text", seed)
    model.fit(dataset(crowd(seed), catalogue))
    model.fit(dataset(crowd(seed), catalogue | {"0": {"title": "stove tent"}, "late": {"title": "ink pen"}}))
    assert scores(model, NEW_USERS | {"new0": [1, 2]}, ["0", "late"]).argmax(0).tolist() == [1, 3]


def test_only_the_cnn_reads_word_order(seed):
    rng, good = np.random.default_rng(seed), np.arange(140) % 2 == 0
    fillers = [" ".join(rng.choice(["red", "old", "big", "new", "tin"], 2)) for _ in good]
    orders = np.where(good, "fine not dull", "dull not fine")
    catalogue = {str(i): {"title": f"{fillers[i]} {orders[i]}"} for i in range(140)}
    users = {u: {i: 5 if good[i] else 1 for i in rng.permutation(120)[:30]} for u in range(40)}

    def error(name, **settings):
        model = build(name, seed, feedback="ratings", factors=2, sweeps=6, **settings).fit(dataset(users, catalogue))
        return np.sqrt(np.square(scores(model, users, range(120, 140)) - np.where(good[120:], 5, 1)).mean())

    small = {"width": 8, "item_penalty": 3, "lr": 0.01}
    assert error("convmf", **small) < 1
    assert min(error("convmf", network="autoencoder", **small), error("pmf")) > 1.8


def test_only_multiview_carries_a_taste_into_another_domain(seed):
    """Users of both domains search in one language, and the others, who are seen in domain A alone, in another."""
    rng, users, searches = np.random.default_rng(seed), {}, {}
    catalogue = {f"{domain}{item}": {"domain": domain} for domain in "AB" for item in ITEMS}
    for user in range(600):
        group, domain, script = user % GROUPS, *[("A", "latin"), ("B", "latin"), ("A", "korean")][user // GROUPS % 3]
        users[user], searches[user] = [f"{domain}{group * SIZE + rng.integers(SIZE)}"], WORDS[script][group]
    data, asked = dataset(users, catalogue, searches), dict(enumerate(WORDS["korean"]))

    def share(name, **settings):
        # With a sharp softmax, four groups are told apart before the two languages are drawn together.
        model = build(name, seed, layers=(32, 16), epochs=8, gamma=2, **settings).fit(data)
        return share_in_own_group(scores(model, dict.fromkeys(asked, ()), [f"B{i}" for i in ITEMS], asked), GROUP_OF)

    assert share("multiview") > 0.9 and share("dssm", domain="B") < 0.4


def test_an_example_moves_only_its_own_domains_tower(seed):
    catalogue = {str(item): {"domain": "AB"[item // 20]} for item in ITEMS}
    model = build("multiview", seed, layers=(8, 8)).fit(dataset({"u": [0, 1, 20, 21]}, catalogue))
    before = {name: unit(tower[1].weight.detach().numpy()) for name, tower in model.layers.items()}
    model.fit(dataset({"u": [0, 1, 2, 3]}, catalogue))
    moved = {n for n, tower in model.layers.items() if (before[n] != unit(tower[1].weight.detach().numpy())).any()}
    assert moved == {"user", f"item{model.domains.tolist().index(keys('A')[0])}"}


def test_youtube_follows_a_search(seed):
    rng, asked = np.random.default_rng(seed), dict(enumerate(WORDS["korean"]))
    users = {user: [user % GROUPS * SIZE + rng.integers(SIZE)] for user in range(600)}

    def share(searches):
        model = build("youtube", seed, width=16, lr=0.01).fit(dataset(users, searches=searches))
        return share_in_own_group(scores(model, dict.fromkeys(asked, ()), ITEMS, asked), GROUP_OF)

    assert share({user: asked[user % GROUPS] for user in users}) > 0.9 and share({}) < 0.4


def test_example_age_lets_youtube_prefer_what_is_chosen_now(seed):
    users = {user: ["start", "old" if user < 240 else "new"] for user in range(300)}

    def prefers_new(example_age):
        model = build("youtube", seed, width=16, epochs=8, lr=0.01, example_age=example_age).fit(dataset(users))
        return scores(model, {"u": ["start"]}, ["old", "new"]).argmax()

    assert prefers_new(True) and not prefers_new(False)

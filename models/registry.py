"""Every model, by its public name. Classes are imported on demand, since listing them should not load torch."""

from importlib import import_module
from typing import Any, Literal, NamedTuple


class Entry(NamedTuple):
    kind: Literal["online", "sequence", "family", "ranker", "reranker", "basket"]
    """Online models learn from each event in every worker; the others come from the trainer."""
    path: str
    summary: str
    reason: str = ""
    """What a list says of an item that this model brought."""
    votes: float = 0
    """Its weight as a source of candidates; with none, it only scores."""

    def load(self) -> Any:
        module, _, name = self.path.rpartition(".")
        return getattr(import_module(f"models.{module}"), name)


_CROWD, _TASTE, _ALIKE, _INTERESTS = "similar_shoppers", "your_taste", "similar_items", "your_interests"

MODELS = {
    "popular": Entry("online", "popular.Popular", "Trending items at four time scales", "trending", 0.5),
    "transitions": Entry("online", "transitions.Transitions", "What is viewed next", "viewed_next", 1.5),
    "rules": Entry("online", "rules.Rules", "Association rules: support, confidence, lift", "goes_with", 1),
    "item-knn": Entry("online", "item_knn.ItemKNN", "Item-based collaborative filtering", _CROWD, 0.5),
    "online-mf": Entry("online", "online_mf.OnlineMF", "Matrix factorization, updated by each event", _TASTE),
    "hrnn": Entry("sequence", "sequence.hrnn.HRNN", "Session and user GRUs", "your_session"),
    "sdm": Entry("sequence", "sequence.sdm.SDM", "Attention over the session and long-term history", "your_session", 2),
    "ltr": Entry("ranker", "ltr.Ranker", "A small network that ranks on every signal"),
    "wide-deep": Entry("ranker", "rankers.wide_deep.WideDeep", "Memorised crosses and a deep network, trained jointly"),
    "youtube-ranker": Entry("ranker", "rankers.youtube.YouTubeRanker", "Expected order value or dwell time"),
    "fm": Entry("ranker", "rankers.fm.FactorizationMachine", "River's factorization machine"),
    "prm": Entry("reranker", "rankers.prm.PRM", "A transformer that re-ranks the top of the list"),
    "dpg-fbe": Entry("reranker", "dpg_fbe.Actor", "The reinforcement-learning policy, applied last"),
    "basket-lstm": Entry("basket", "baskets.lstm.BasketLSTM", "The next order, from the earlier ones"),
    "user-knn": Entry("family", "family.user_knn.UserKNN", "What the most similar users chose", _CROWD, 1),
    "cluster": Entry("family", "family.cluster.Cluster", "What the user's k-means cluster prefers", _CROWD, 0.5),
    "svd": Entry("family", "family.svd.SVD", "Truncated singular value decomposition", _TASTE, 0.5),
    "pca": Entry("family", "family.pca.PCA", "Reconstruction from principal components", _TASTE, 0.5),
    "pmf": Entry("family", "family.pmf.PMF", "Probabilistic matrix factorization", _TASTE, 0.5),
    "nmf": Entry("family", "family.nmf.NMF", "Non-negative matrix factorization", _TASTE, 0.5),
    "content": Entry("family", "family.content.Content", "A ridge regression per user on item attributes", _TASTE, 0.5),
    "item2vec": Entry("family", "family.item2vec.Item2Vec", "Skip-gram vectors of items in sessions", _ALIKE, 0.5),
    "text": Entry("family", "family.text.Text", "Items with similar text, or a similar vector", _ALIKE, 0.5),
    "convmf": Entry("family", "family.convmf.ConvMF", "Matrix factorization guided by item text", _TASTE, 0.5),
    "dssm": Entry("family", "family.dssm.DSSM", "Matches searches and behaviour to item text", _INTERESTS, 0.5),
    "multiview": Entry("family", "family.multiview.MultiView", "DSSM with an item tower per domain", _INTERESTS, 0.5),
    "youtube": Entry("family", "family.youtube.YouTube", "YouTube's candidate network", _INTERESTS, 1),
    "gmf": Entry("family", "family.ncf.GMF", "Generalized matrix factorization", _TASTE, 0.5),
    "mlp": Entry("family", "family.ncf.MLP", "A perceptron over user and item embeddings", _TASTE, 0.5),
    "neumf": Entry("family", "family.ncf.NeuMF", "GMF and MLP under one output", _TASTE, 0.5),
}


def names_of(*kinds: str) -> list[str]:
    return [name for name, entry in MODELS.items() if entry.kind in kinds]


SLATE_MODELS = [name for name in names_of("ranker", "reranker") if name not in ("ltr", "dpg-fbe")]
"""They learn from what shoppers did with whole lists."""

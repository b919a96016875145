"""The settings of the optional models in `models.family`."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from models.config.base import Config, Listed

Layers = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Listed, Field(min_length=1)]
Factors = Annotated[int, Field(ge=1, le=1024)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class MemberConfig(Config):
    history: Count = 1000
    """A user is described by this many of their latest distinct items."""
    recency: NonNegative = 2
    """Without ratings, the nth latest item weighs 1 / n to this power."""

    @property
    def rated(self) -> bool:
        return False


class MatrixConfig(MemberConfig):
    feedback: Literal["implicit", "ratings"] = "implicit"

    @property
    def rated(self) -> bool:
        return self.feedback == "ratings"


class KNNConfig(MatrixConfig):
    similarity: Literal["cosine", "pearson", "euclidean"] = "cosine"
    neighbours: Count = 40
    """How many vote on one rating."""
    shrinkage: NonNegative | None = None
    """A similarity is multiplied by overlap / (overlap + shrinkage)."""

    @property
    def shrunk_by(self) -> float:
        """The distance between few ratings is small by nature, so it needs the most."""
        usual = 100 if self.rated and self.similarity == "euclidean" else 10
        return usual if self.shrinkage is None else self.shrinkage


class UserKNNConfig(KNNConfig):
    pool: Count = 500
    """How many of the most similar users are found."""
    audience: Count = 2000
    """They are sought among this many of each item's newest users."""


class ItemKNNConfig(KNNConfig):
    pool: Count | None = None
    """How many of the most similar items each item keeps."""

    @property
    def shrunk_by(self) -> float:
        """The cosines of ratings are all near 1, so that shrunk ones would only tell which items are popular."""
        return 0 if self.shrinkage is None and self.rated and self.similarity == "cosine" else super().shrunk_by

    @property
    def fitted(self) -> bool:
        """Whether the trainer fits it. Otherwise the streaming model of the same name serves."""
        return self.rated or self.similarity != "cosine"


class ClusterConfig(MatrixConfig):
    clusters: int = Field(20, ge=1, le=1024)


class PCAConfig(MatrixConfig):
    factors: Factors = 32


class SVDConfig(PCAConfig):
    centre: bool = True
    """Subtract each user's mean rating."""


class NMFConfig(MatrixConfig):
    factors: Factors = 32
    sweeps: Count = 100
    penalty: NonNegative = 0.04
    """λ for each rating."""


class PMFConfig(MatrixConfig):
    factors: Factors = 32
    sweeps: Count = 12
    penalty: NonNegative = 0.05
    """λ for each rating."""
    user_penalty: Positive = 2
    item_penalty: Positive = 3
    unseen: Positive = 0.02
    """Without ratings, the weight of each cell as an observed zero."""


class ContentConfig(MatrixConfig):
    attributes: int = Field(48, ge=1, le=1024)
    penalty: Positive = 1


class NeuralConfig(MemberConfig):
    epochs: Count = 10
    """Passes over each new example."""
    batch: Count = 1024
    lr: Positive = 0.003
    table_lr: Positive = 0.05


class SkipGramConfig(NeuralConfig):
    table_lr: Positive = 0.3
    width: Factors = 48
    negatives: Count = 15


class Item2VecConfig(SkipGramConfig):
    subsample: Positive = 0.001


class TextConfig(SkipGramConfig):
    encoder: Literal["word2vec", "doc2vec", "sentence", "vector"] = "word2vec"
    sentence_model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """A name on the Hugging Face hub, or a folder."""


class ConvMFConfig(PMFConfig, NeuralConfig):
    network: Literal["cnn", "autoencoder"] = "cnn"
    epochs: Count = 1
    """Of the network, after each sweep."""
    batch: Count = 128
    penalty: NonNegative = 0.03
    width: Factors = 32
    """Of the word vectors, the filters of each size, and half the hidden layer."""
    words: Count = 100
    vocabulary: Count = 8000
    dropout: float = Field(0.2, ge=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _hold_ratings_closer_to_the_text(cls, given: Any) -> Any:
        return {"item_penalty": 30} | given if isinstance(given, dict) and given.get("feedback") == "ratings" else given


class MultiViewConfig(NeuralConfig):
    history: Count = 20
    epochs: Count = 2
    layers: Layers = (128, 64)
    negatives: Count = 128
    gamma: Positive = 10


class DSSMConfig(MultiViewConfig):
    domain: str | None = None
    """Learn from, and recommend, the items of this domain alone."""


class YouTubeConfig(NeuralConfig):
    history: Count = 50
    epochs: Count = 3
    form: Literal["tied", "published"] = "tied"
    width: Factors = 64
    layers: Layers = (128,)
    negatives: Count = 1024
    examples_per_user: Count = 500
    example_age: bool = True


class NCFConfig(NeuralConfig):
    batch: Count = 2048
    lr: Positive = 0.0003
    """Small, or the layers grow until the penalty on the embeddings no longer binds."""
    table_lr: Positive = 0.15
    factors: Factors = 64
    layers: Layers = (64, 32, 16)
    """The first is the width of the joined user and item embeddings."""
    negatives: Count = 4
    penalty: NonNegative = 0.03
    pretrain: bool = False
    pool: Count = 2000
    """As a source, a perceptron scores this many of the most popular items."""


class MLPConfig(NCFConfig):
    lr: Positive = 0.003


class FamilyConfig(Config):
    user_knn: UserKNNConfig = UserKNNConfig()
    item_knn: ItemKNNConfig = ItemKNNConfig()
    cluster: ClusterConfig = ClusterConfig()
    svd: SVDConfig = SVDConfig()
    pca: PCAConfig = PCAConfig()
    pmf: PMFConfig = PMFConfig()
    nmf: NMFConfig = NMFConfig()
    content: ContentConfig = ContentConfig()
    item2vec: Item2VecConfig = Item2VecConfig()
    text: TextConfig = TextConfig()
    convmf: ConvMFConfig = ConvMFConfig()
    dssm: DSSMConfig = DSSMConfig()
    multiview: MultiViewConfig = MultiViewConfig()
    youtube: YouTubeConfig = YouTubeConfig()
    gmf: NCFConfig = NCFConfig()
    mlp: MLPConfig = MLPConfig()
    neumf: NCFConfig = NCFConfig()

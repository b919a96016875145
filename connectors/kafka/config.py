"""The settings of Kafka's clients and topics."""

import ssl
from collections.abc import Container
from typing import Annotated, Any, Literal, Self

from pydantic import Field, FilePath, SecretStr, model_validator

from connectors.errors import StreamrecError
from models.config import Config, Listed

TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]

MAX_MESSAGE_BYTES = 4 << 20
"""On internal topics, which carry rejected records of up to about 1 MB along with others."""


class Security(Config):
    protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: SecretStr | None = None
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    key_password: SecretStr | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if {bool(self.username), bool(self.password)} != {self.protocol.startswith("SASL")}:
            raise ValueError("username and password go with the protocols SASL_SSL and SASL_PLAINTEXT, which need both")
        if (self.ca_file or self.cert_file) and not self.protocol.endswith("SSL"):
            raise ValueError("certificates need the protocol SSL or SASL_SSL")
        return self

    def client_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"security_protocol": self.protocol}
        if self.protocol.endswith("SSL"):
            try:
                options["ssl_context"] = context = ssl.create_default_context(cafile=self.ca_file)
                if self.cert_file:
                    password = self.key_password.get_secret_value() if self.key_password else ""
                    context.load_cert_chain(self.cert_file, self.key_file, password)
            except ssl.SSLError as error:
                raise StreamrecError(f"cannot load the certificates in kafka.security: {error}") from None
        if self.password:
            options["sasl_mechanism"], options["sasl_plain_username"] = self.mechanism, self.username
            options["sasl_plain_password"] = self.password.get_secret_value()
        return options


class Topics(Config):
    clicks: TopicName = "clicks"
    purchases: TopicName = "purchases"
    more_events: Annotated[tuple[TopicName, ...], Listed] = ()
    items: TopicName = "items"
    users: TopicName = "users"
    recommendations: TopicName = "recommendations"
    bought_together: TopicName | None = None
    next_order: TopicName | None = None
    dead_letters: TopicName | None = None

    @property
    def outputs(self) -> dict[str, str]:
        """By surface."""
        return {
            "next_item": self.recommendations,
            "bought_together": self.bought_together or f"{self.recommendations}-bought-together",
            "next_order": self.next_order or f"{self.recommendations}-next-order",
        }

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        roles = [*{self.clicks, self.purchases, *self.more_events}, self.items, self.users, *self.outputs.values()]
        if len({*roles, self.dead_letters}) <= len(roles):
            raise ValueError("events, items, users, each surface and dead letters need topics of their own")
        return self


class KafkaConfig(Config):
    name: str = Field("", pattern=r"^[A-Za-z0-9_.]{0,100}$")
    """Tells deployments on one cluster apart."""
    partitions: int = Field(4, ge=1, le=1024)
    replication: int | None = Field(None, ge=1)
    """By default 3, or the number of brokers if that is less."""
    session_timeout_seconds: float = Field(8, ge=1, le=60)
    checkpoint_seconds: float = Field(0.25, gt=0, le=10)
    security: Security = Security()


class Cluster:
    """One deployment's view of a Kafka cluster."""

    def __init__(self, broker: str, config: KafkaConfig, topics: Topics, surfaces: Container[str]) -> None:
        self.outputs = {surface: topic for surface, topic in topics.outputs.items() if surface in surfaces}
        self.broker, self.config, self.topics = broker, config, topics
        self.group = f"streamrec-{config.name}" if config.name else "streamrec"
        self.events, self.changelog = f"{self.group}-events", f"{self.group}-changelog"
        self.learning, self.models = f"{self.group}-learning", f"{self.group}-models"
        self.history, self.dead_letters = f"{self.group}-history", topics.dead_letters or f"{self.group}-dead-letters"
        self.event_inputs = list(dict.fromkeys((topics.clicks, topics.purchases, *topics.more_events)))
        self.by_role = {"purchases": topics.purchases, "events": topics.clicks, "history": self.history}
        self.by_role |= {"items": topics.items, "users": topics.users}
        self.inputs = [topics.items, topics.users, self.history, *self.event_inputs]
        self.options: dict[str, Any] = {"bootstrap_servers": broker.split(","), "client_id": self.group}
        """What every client is given, whether from aiokafka or kafka-python."""
        self.options |= config.security.client_options()

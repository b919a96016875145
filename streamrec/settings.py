"""All settings, and the order in which their sources apply: flags, --set, the environment, --config, defaults."""

import json
import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict

from connectors.decoding import InputConfig
from connectors.errors import StreamrecError
from connectors.files.options import FileOptions
from connectors.kafka.config import Cluster, KafkaConfig, Topics
from streams.config import EngineConfig

_ADDRESS = r"^[^\s/]+:([0-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])$"


class Settings(BaseSettings, EngineConfig):
    model_config = SettingsConfigDict(
        env_prefix="STREAMREC_", env_nested_delimiter="__", env_ignore_empty=True, enable_decoding=False
    )

    broker: str | None = Field(None, pattern=r"^[^\s,/]+:\d{1,5}(,[^\s,/]+:\d{1,5})*$")
    state: Path = Path("streamrec-state")
    http: str = Field("127.0.0.1:8080", pattern=_ADDRESS)
    advertise: str | None = Field(None, pattern=_ADDRESS)
    """Where other workers reach this one."""
    token: SecretStr | None = None
    start: Literal["earliest", "latest"] = "earliest"
    kafka: KafkaConfig = KafkaConfig()
    topics: Topics = Topics()
    input: InputConfig = InputConfig()
    files: FileOptions = FileOptions()

    @property
    def cluster(self) -> Cluster:
        if self.broker is None:
            raise StreamrecError("this command needs --broker HOST:PORT")
        return Cluster(self.broker, self.kafka, self.topics, self.surfaces)

    @property
    def plain_token(self) -> str | None:
        return self.token.get_secret_value() if self.token else None

    def for_child(self) -> bytes:
        """One line of JSON, secrets included."""
        return json.dumps(self.model_dump(exclude_unset=True, exclude={"files"}), default=_plain).encode()


def load_settings(config: Path | None, assignments: list[str] | None, **flags: Any) -> Settings:
    given: dict[str, Any] = {}
    for assignment in assignments or ():
        _assign(given, assignment)
    given |= {name: value for name, value in flags.items() if value is not None}
    try:
        stored = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    except ValueError as error:
        raise StreamrecError(f"{config} is not TOML in UTF-8: {error}") from None

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any) -> Any:
            return sources["init_settings"], sources["env_settings"], InitSettingsSource(settings_cls, stored)

    try:
        return Layered(**given)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]  # The input may be a secret.
        name, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "string_pattern_mismatch" and name in ("broker", "http", "advertise"):
            message = "write it as HOST:PORT"
        unknown = problem["type"] == "extra_forbidden"
        raise StreamrecError(f"there is no setting {name}" if unknown else f"setting {name}: {message}") from None


def _assign(given: dict[str, Any], assignment: str) -> None:
    name, equals, text = assignment.partition("=")
    if not equals:
        raise StreamrecError(f"--set {name} needs a value: write --set {name}=VALUE")
    value: Any = text
    if text.startswith(("[", "{", '"')):  # Anything else stays text, which the setting's own type then reads.
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
    *tables, last = name.strip().split(".")
    for table in tables:
        given = given.setdefault(table, {})
        if not isinstance(given, dict):
            raise StreamrecError(f"--set {name} conflicts with an earlier --set")
    given[last] = value


def _plain(value: object) -> object:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return sorted(value) if isinstance(value, set | frozenset) else str(value)

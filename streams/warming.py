"""Compiling or loading the kernels before the first event needs them."""

from connectors.records import Event, Kind
from models.history import stack
from models.observations import observe
from streams.config import EngineConfig
from streams.funnel import Funnel
from streams.messages import Learning
from streams.replica import Replica
from streams.sessions import Sessionizer, User
from streams.versions import Served, Version


def warm_up(config: EngineConfig) -> None:
    """Takes two made-up clicks through a throwaway replica."""
    sessionizer, user, replica, items = Sessionizer(config.sessions), User(), Replica(config), ["a", "b"]
    moments = [sessionizer.add(user, Event("u:warm", item, Kind.CLICK, 0, [item])) for item in items]
    rows, partners = observe(stack(moments, config.sessions.long_term_ms))
    replica.fold(Learning(0, rows.tobytes(), partners.tobytes(), items))
    Funnel(config, replica, Served(Version(), config)).rank(moments, config.size, config.model)

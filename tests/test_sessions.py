from hypothesis import given
from hypothesis import strategies as st

from connectors.records import Event, Kind
from models.history import LINE
from streams.config import SessionConfig
from streams.users.sessions import MAX_LINES, Sessionizer, User, session_and_position
from tests.oracle import expected_sessions, stored_sessions

MINUTE = 60_000


def click(time, item="a", **fields):
    return Event("u:ann", f"e{time}", Kind.CLICK, time, [item], **fields)


def places(events, user=None):
    sessionizer, user = Sessionizer(SessionConfig()), user or User()
    return [session_and_position(sessionizer.add(user, event)) for event in events]


def positions(events):
    return [position for _, position in places(events)]


def test_a_gap_of_ten_minutes_starts_a_session_unless_the_session_id_is_the_same():
    assert positions([click(0), click(10 * MINUTE - 1), click(20 * MINUTE - 1)]) == [1, 2, 1]
    labelled = [click(30 * MINUTE * i, session_id=label) for i, label in enumerate("sst")]
    assert positions(labelled) == [1, 2, 1]


def test_the_51st_event_starts_a_session_even_with_the_same_session_id():
    found = places([click(i, session_id="s") for i in range(52)])
    assert [position for _, position in found] == [*range(1, 51), 1, 2]
    assert len({session for session, _ in found}) == 2


def test_an_order_is_one_event_also_when_its_lines_arrive_apart():
    first, second = (
        Event("u:ann", item, Kind.PURCHASE, time, [item], order_id="o") for time, item in ((1, "x"), (5, "y"))
    )
    user = User()
    assert [position for _, position in places([click(0), first, click(3), second, second, click(9)], user)] == [
        1,
        2,
        3,
        2,
        2,
        4,
    ]
    assert [position for *_, position in stored_sessions(user)[0]] == [1, 2, 2, 3, 4]


@given(
    st.lists(st.tuples(st.sampled_from([1, 1, 1, 599_999, 600_000]), st.sampled_from([None, "s"])), max_size=130),
    st.randoms(),
)
def test_sessions_do_not_depend_on_the_order_of_arrival(steps, random):
    events, time = [], 0
    for gap, label in steps:
        events.append(click(time := time + gap, f"i{time % 7}", session_id=label))
    in_order, shuffled = User(), User()
    places(events, in_order)
    places(random.sample(events, len(events)), shuffled)
    assert stored_sessions(in_order) == expected_sessions(events)
    assert shuffled.lines == in_order.lines


def test_a_history_stays_bounded_and_keeps_counting_positions():
    user = User()
    orders = [Event("u:ann", str(i), Kind.PURCHASE, i, [str(n) for n in range(2000)]) for i in range(4)]
    assert [position for _, position in places(orders, user)] == [1, 2, 3, 4]
    assert len(user.lines) == MAX_LINES * LINE.itemsize
    places([click(10 + i) for i in range(1000)], user)
    assert len(user.lines) <= 350 * LINE.itemsize


def line_of(order, item, time=0):
    return Event("u:ann", str(item), Kind.PURCHASE, time, [str(item)], order_id=order)


def test_a_long_order_in_separate_records_is_kept_whole():
    places([line_of("o", item) for item in range(400)], user := User())
    assert len(user.lines) == 400 * LINE.itemsize


def test_a_line_of_an_order_that_has_left_the_history_is_taken():
    later = [click(i) for i in range(1, 320)]
    assert positions([line_of("o", "a"), *later, click(60 * MINUTE), line_of("o", "b", 61 * MINUTE)])[-1] == 2

import psutil
import pytest
from rocksdict import BlockBasedOptions

from connectors.store import Store, StoreDamaged


@pytest.mark.parametrize("read", [lambda store: store.get(b"00001"), lambda store: store.scan(b"0", b"9", 10**6)])
def test_damage_that_shows_only_on_reading_is_named_and_the_store_can_start_afresh(tmp_path, read):
    (store := Store(tmp_path)).open()
    store.write((b"%05d" % n, b"%d" % n**9) for n in range(20_000))
    store.db.flush()
    store.close()
    (table,) = tmp_path.glob("rocksdb/*.sst")
    table.write_bytes(bytes(100) + table.read_bytes()[100:])

    (store := Store(tmp_path)).open()
    with pytest.raises(StoreDamaged) as _traceback_still_held:
        read(store)
    store.start_afresh()
    assert not read(store)


def test_a_look_up_among_a_million_keys_reads_a_few_blocks_at_most(tmp_path, monkeypatch):
    table = BlockBasedOptions()
    table.set_cache_index_and_filter_blocks(True)
    with monkeypatch.context() as patch:  # The folder is created with the options of release 0.2.0.
        patch.setattr("connectors.store.BlockBasedOptions", lambda: table)
        (store := Store(tmp_path)).open()
    for first in (0, 2):  # Two files that overlap, so that compaction must write a large one.
        store.write((b"%07d" % n, b"x") for n in range(first, 2_000_000, 4))
        store.db.flush()
    store.db.compact_range(None, None)
    store.close()
    (store := Store(tmp_path)).open()
    assert store.db.property_int_value("rocksdb.block-cache-capacity") == 48 << 20
    before = psutil.Process().io_counters().read_chars
    found = [store.get(b"%07d" % n) for n in range(0, 2_000_000, 10_001)]
    assert found == [b"x", None] * 100
    assert psutil.Process().io_counters().read_chars - before < 200 * 16_384

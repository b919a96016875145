import pytest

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

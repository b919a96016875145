from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from connectors.errors import StreamrecError
from connectors.files.catalogue import read_items, read_users
from connectors.files.options import FileOptions
from connectors.records import ItemUpdate, UserUpdate


def test_a_saved_catalogue_gives_typed_fields_without_missing_values(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text(
        "Products\n\nSKU;Name;Genres;Brand;Unit Price;Availability;Embedding;Colour\n"
        "007;Mug;Home|Gifts;(not set);12,50 EUR;in stock;[0.5, -1];red\n"
        "8.0;NA;Home/Kitchen;Acme;;0;;\n"
        "9;Pin;;;;maybe;;\n"
        ";Nameless;;;;;;\n"
        "Total;;;;12,5;;;\n"
    )
    items, report = read_items(path, FileOptions())
    mug = {"title": "Mug", "category": ["Home", "Gifts"], "price": 12.5, "available": True, "vector": [0.5, -1.0]}
    assert items == [
        ItemUpdate("007", mug | {"Colour": "red"}),
        ItemUpdate("8", {"category": "Home/Kitchen", "brand": "Acme", "available": False}),
    ]
    assert (report.read, report.used, report.rejected) == (5, 2, {"bad_field": 1, "no_id": 1, "bad_row": 1})


def test_parquet_values_become_plain_json(tmp_path):
    path = tmp_path / "items.parquet"
    row = {"id": 1, "price": Decimal("2.50"), "available": False, "vector": [1, 2], "added": date(2026, 3, 1)}
    pl.DataFrame([row | {"weight": float("nan"), "size": {"cm": 3}}]).write_parquet(path)
    fields = {"price": 2.5, "available": False, "vector": [1.0, 2.0], "added": "2026-03-01", "size": {"cm": 3}}
    assert read_items(path, FileOptions())[0] == [ItemUpdate("1", fields)]


def test_a_json_number_is_not_read_with_the_decimal_option(tmp_path):
    path = tmp_path / "items.json"
    path.write_text('[{"ref": "a", "price": 1.234}]')
    options = FileOptions(decimal=",", item_columns={"item_id": "ref"})
    assert read_items(path, options)[0] == [ItemUpdate("a", {"price": 1.234})]


@pytest.mark.parametrize("id_column", ["user_id", "CustomerID", "who"])
def test_users_are_read_beside_an_event_log_with_its_own_options(tmp_path, id_column):
    path = tmp_path / "users.csv"
    path.write_text(f"{id_column},age,city\n7,65+,NA\n")
    options = FileOptions(columns={"user_id": "who"}, header="who,item_id")
    assert read_users(path, options)[0] == [UserUpdate("u:7", {"age": "65+"})]


def test_a_catalogue_without_ids_names_the_option(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text("ref,title\na,Mug\n")
    with pytest.raises(StreamrecError, match=r"items\.csv.*files\.item_columns\.item_id"):
        read_items(path, FileOptions())


def test_a_whole_number_saved_with_a_point_is_the_same_profile(tmp_path):
    (path := tmp_path / "users.csv").write_text("user_id,age,score\nu,31.0,2.05")
    assert read_users(path, FileOptions())[0][0].fields == {"age": "31", "score": "2.05"}

"""Delta and Iceberg tables on a cluster's workers, and on S3."""

import os

import pytest
from deltalake import write_deltalake
from pyiceberg.catalog import load_catalog

import dnb
from tests.io.tables import Delta, Iceberg
from tests.io.test_tables import orders


@pytest.mark.parametrize("kind", [Delta, Iceberg])
@pytest.mark.parametrize("cluster", ["remote", "spark"])
def test_workers_honour_deletes_and_renames(tmp_path, request, kind, cluster):
    (table := kind(tmp_path, orders(0), ["shop"])).delete([0, 5])
    table.rename({"colour": "hue"})
    found = dnb.train(table.location, "y", structure="nb", cluster=request.getfixturevalue(cluster))
    assert found.version == dnb.train(table.scan(), "y", structure="nb").version


def test_tables_on_s3(bucket, tmp_path):
    write_deltalake(f"{bucket}/delta", rows := orders(0), partition_by=["shop"], storage_options={"allow_http": "true"})
    settings = {"uri": f"sqlite:///{tmp_path}/catalog.db", "py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO"}
    settings |= {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": "us-east-1"}
    (catalog := load_catalog("lake", warehouse=f"{bucket}/iceberg", **settings)).create_namespace("sales")
    (table := catalog.create_table("sales.orders", rows.schema)).append(rows)
    for location in (f"{bucket}/delta", table.location()):
        assert dnb.train(location, "y", structure="nb").version == dnb.train(rows, "y", structure="nb").version

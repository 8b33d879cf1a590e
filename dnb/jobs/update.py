"""Adding rows to a trained network."""

from dnb.data.source import Source
from dnb.engines.engine import Engine
from dnb.jobs.predict import model_columns
from dnb.jobs.survey import check_target
from dnb.network.network import Network
from dnb.network.recount import Layout


def update(network: Network, source: Source, engine: Engine) -> Network:
    """The network with the source's rows counted too. Its bins, edges and weights stay."""
    model_columns(network, source)
    check_target(source, network.target)
    layout = Layout(network)
    return layout.network(
        layout.plus_template(engine.reduce(source.scan(layout.columns), layout.reduction(), "Counting"))
    )

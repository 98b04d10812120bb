"""No modules import each other in a circle. import-linter holds the order of the packages."""

import graphlib

import grimp


def test_there_is_no_import_circle():
    graph = grimp.build_graph("impasto", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("impasto.core.errors") < order.index("impasto.commands.train")

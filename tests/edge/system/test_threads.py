from contextvars import ContextVar, copy_context

from ethotag.edge.system.threads import map_in_threads


def test_map_in_threads_each_item_gets_a_copy_of_the_context():
    variable = ContextVar("variable")

    def add_to_variable(item):
        variable.set(variable.get() + item)
        return variable.get()

    def map_items():
        variable.set(100)
        return list(map_in_threads(add_to_variable, range(20), 2)), variable.get()

    assert copy_context().run(map_items) == (list(range(100, 120)), 100)


def test_map_in_threads_long_input_has_bounded_read_ahead():
    items = iter(range(1000))
    assert next(map_in_threads(str, items, 2)) == "0"
    assert next(items) <= 4

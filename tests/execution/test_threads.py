"""Result order and error propagation in `map_all`."""

import threading

import pytest

from tallygram.execution.threads import map_all


@pytest.mark.parametrize("thread_count", [1, 2, 7])
@pytest.mark.parametrize("item_count", [0, 1, 100])
def test_results_keep_their_order(item_count, thread_count):
    assert map_all(str, iter(range(item_count)), thread_count) == list(map(str, range(item_count)))


def test_earliest_item_failure_is_raised_even_if_it_occurs_last():
    second_failed, started_items = threading.Event(), []
    initial_thread_count = threading.active_count()

    def raise_error(item):
        started_items.append(item)
        if item == 0:
            assert second_failed.wait(10)
        second_failed.set()
        raise ValueError(item)

    with pytest.raises(ValueError, match=r"^0$"):
        map_all(raise_error, range(100), 2)
    assert sorted(started_items) == [0, 1]
    assert threading.active_count() <= initial_thread_count


def test_interrupt_takes_precedence_over_an_exception():
    barrier = threading.Barrier(2, timeout=10)

    def raise_error(error):
        barrier.wait()
        raise error

    with pytest.raises(KeyboardInterrupt):
        map_all(raise_error, [ValueError, KeyboardInterrupt], 2)

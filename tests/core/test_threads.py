import threading

import pytest

from bisulfy.core.threads import ThreadPool, work_through


def test_results_keep_their_order_when_later_items_finish_first():
    second_is_done = threading.Event()

    def work(item):
        if item == 0:
            assert second_is_done.wait(10)
        second_is_done.set()
        return -item

    with ThreadPool(2) as pool:
        assert list(pool.map(work, range(5))) == [0, -1, -2, -3, -4]


def test_map_draws_only_so_far_ahead():
    items = iter(range(100))
    with ThreadPool(2) as pool:
        assert next(pool.map(str, items, ahead=2)) == "0"
    assert next(items) == 3


def test_an_error_in_map_reaches_the_caller_and_leaves_no_thread():
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError), ThreadPool(3) as pool:
        list(pool.map(lambda item: 1 / item, [2, 1, 0, 4]))
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_work_through_does_each_item_once_and_holds_one_for_each_thread(threads):
    done, held = [], []

    def items():
        for item in range(500):
            held.append(item + 1 - len(done))
            yield item

    work_through(items(), done.append, threads)
    assert sorted(done) == list(range(500))
    assert max(held) <= threads


def test_an_error_on_another_thread_ends_work_through():
    failed = threading.Event()

    def work(item):
        if threading.current_thread() is not threading.main_thread():
            failed.set()
            raise ValueError(item)
        assert item == 0 or failed.wait(10)

    with pytest.raises(ValueError, match=r"\d"):
        work_through(iter(range(100)), work, 2)

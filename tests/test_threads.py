import asyncio
import contextvars
import threading

import pytest

from signoff import open_database, throttle
from signoff.testing import call
from signoff.threads import check_cancelled, off_loop, run_async


def test_jobs_that_wait_for_each_other_all_get_a_thread_and_their_own_context():
    barrier, number = threading.Barrier(30), contextvars.ContextVar("number")

    async def job(index):
        number.set(index)
        return await off_loop(lambda: (barrier.wait(30), number.get())[1])

    async def main():
        return await asyncio.gather(*map(job, range(30)))

    assert asyncio.run(main()) == list(range(30))


def test_a_cancelled_caller_waits_for_its_job_even_if_that_had_not_started():
    done = []

    async def main():
        tasks = [asyncio.create_task(off_loop(done.append, index)) for index in range(20)]
        await asyncio.sleep(0)
        tasks[-1].cancel()
        with pytest.raises(asyncio.CancelledError):
            await tasks[-1]
        assert 19 in done
        await asyncio.gather(*tasks[:-1])

    asyncio.run(main())


def test_runs_that_queue_for_the_database_start_no_more_threads_and_hold_up_no_other_job(sqlite_database, monkeypatch):
    monkeypatch.setattr(throttle, "_QUEUE_SECONDS", 600)
    monkeypatch.setattr(throttle, "_BUSY_SECONDS", 0.1)
    database, started = open_database(sqlite_database), []

    def write():
        started.append(1)
        with database.write():
            pass
        yield check_cancelled

    async def main():
        with database.write():
            runs = asyncio.gather(*(run_async(write(), database.location) for _ in range(100)))
            await asyncio.sleep(0.5)
            assert 2 <= await off_loop(len, started) <= 12
        await runs

    asyncio.run(main())


def test_runs_whose_queue_waits_for_a_later_run_still_end(monkeypatch):
    monkeypatch.setattr(throttle, "_QUEUE_SECONDS", 0.02)
    barrier = threading.Barrier(10)

    def meet():
        with throttle.queueing():
            barrier.wait(30)
        yield check_cancelled

    async def main():
        await asyncio.gather(*(run_async(meet(), "shop") for _ in range(10)))

    asyncio.run(main())


def test_runs_whose_tools_block_until_all_have_begun_all_end(desk):
    barrier = threading.Barrier(20)
    desk.define(lambda: barrier.wait(30), name="meet", approval="auto")
    desk.script(lambda messages: call("meet") if messages[-1].type == "human" else "Done.")
    agent = desk.pipeline.agent(desk.preset())

    async def main():
        return await asyncio.gather(*(agent.arun("Hi") for _ in range(20)))

    assert sorted(result.tool_result.content for result in asyncio.run(main())) == [*range(20)]

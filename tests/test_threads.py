import asyncio
import contextvars
import threading

import pytest

from signoff.threads import off_loop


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

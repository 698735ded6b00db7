import asyncio
import threading

import pytest
from starlette.exceptions import HTTPException

from hf_retrieval_cls.server.batching import BATCH_COST, MOST_WAITING_COST, AnswerOptions, Batcher


def test_waiting_requests_share_a_pass_each_gets_its_own_answer_and_the_queue_is_bounded():
    batches, started, gate = [], threading.Event(), threading.Event()

    def classify(texts, pairs, options):
        started.set()
        gate.wait()
        batches.append(len(texts))
        return [f"answer {text}" for text in texts]

    async def crowd():
        batcher = Batcher(classify)
        worker = asyncio.create_task(batcher.run())

        def ask(number):
            return asyncio.create_task(batcher.classify([str(number)], [None], AnswerOptions()))

        asked = [ask(0)]
        await asyncio.to_thread(started.wait)
        asked += map(ask, range(1, MOST_WAITING_COST + 1))
        with pytest.raises(HTTPException) as refused:
            await ask("one too many")
        gate.set()
        answers = await asyncio.gather(*asked)
        worker.cancel()
        return refused.value.status_code, answers

    assert asyncio.run(crowd()) == (503, [[f"answer {number}"] for number in range(MOST_WAITING_COST + 1)])
    assert batches == [1] + [BATCH_COST] * (MOST_WAITING_COST // BATCH_COST)


def test_callers_that_come_straight_back_join_those_that_wait():
    batches = []

    async def crowd():
        batcher = Batcher(lambda texts, *_: batches.append(len(texts)) or texts)
        worker = asyncio.create_task(batcher.run())

        async def caller(delay):
            for _ in range(4):
                for _ in range(delay):  # as HTTP takes a few turns of the loop
                    await asyncio.sleep(0)
                await batcher.classify(["text"], [None], AnswerOptions())

        await asyncio.gather(*map(caller, (0, 3, 3, 4)))
        worker.cancel()

    asyncio.run(crowd())
    assert batches[1:4] == [4, 4, 4]


def test_a_failed_batch_does_not_stop_the_next():
    async def twice():
        batcher = Batcher(lambda texts, *_: [1 / int(text) for text in texts])
        worker = asyncio.create_task(batcher.run())
        with pytest.raises(ZeroDivisionError):
            await batcher.classify(["0"], [None], AnswerOptions())
        assert await batcher.classify(["2"], [None], AnswerOptions()) == [0.5]
        worker.cancel()

    asyncio.run(twice())

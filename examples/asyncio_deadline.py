"""Give each request a deadline. One that misses it stops computing, and the session goes on."""

import asyncio

import numpy as np
import onnx

import tenure

# The sum of the distances between all pairs of points: the work grows with their square.
MODEL = onnx.parser.parse_model(
    """<ir_version: 10, opset_import: ["": 21]>
    spread (float[N] points) => (float total) <int64[1] last = {-1}> {
        column = Unsqueeze(points, last)
        gaps = Sub(column, points)
        total = ReduceL1<keepdims = 0>(gaps)
    }"""
)


async def request(session: tenure.InferenceSession, count: int) -> str:
    try:
        async with asyncio.timeout(1):
            (total,) = await session.arun(None, {"points": np.arange(count, dtype=np.float32)})
    except TimeoutError:
        return f"{count} points: too slow, cancelled"
    return f"{count} points: {total}"


async def main() -> None:
    with tenure.InferenceSession(MODEL) as session:
        for count in (3, 1_000_000, 4):
            print(await request(session, count))


if __name__ == "__main__":
    asyncio.run(main())

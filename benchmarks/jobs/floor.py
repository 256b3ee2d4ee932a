"""The lower bound on the workload's time: raw sockets, one request per case, no validation or report."""

import asyncio
import json
import os

from work import CRITERIA, LIMIT, MESSAGES, agent

SCORE_SCHEMA = {"type": "object", "properties": {"reason": {"type": "string"}, "score": {"type": "boolean"}}}
RESPONSE_FORMAT = {
    "json_schema": {"schema": {"type": "object", "properties": dict.fromkeys(CRITERIA, SCORE_SCHEMA)}}
}


async def send_requests(responses):
    reader, writer = await asyncio.open_connection("127.0.0.1", os.environ["JUDGE_URL"].rpartition(":")[2])
    for response in responses:
        messages = [{"role": "user", "content": f"{CRITERIA}\n{await response}"}]
        body = json.dumps({"model": "m", "messages": messages, "response_format": RESPONSE_FORMAT})
        writer.write(
            f"POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await reader.readuntil(b"\r\n\r\n")
        json.loads(await reader.readexactly(int(head.split()[-1])))


async def main():
    responses = iter([asyncio.ensure_future(agent(message)) for message in MESSAGES])
    await asyncio.gather(*(send_requests(responses) for _ in range(LIMIT)))


asyncio.run(main())

"""Sends one event with Duraton's own SDK. Arguments: URL, API key, SendEventInput's fields as JSON."""

import asyncio
import json
import sys

from duraton.client import AsyncDuratonClient, SendEventInput


async def send(url: str, api_key: str, fields: str) -> None:
    async with AsyncDuratonClient(url=url, api_key=api_key) as client:
        await client.events.send(SendEventInput(**json.loads(fields)))


if __name__ == "__main__":
    asyncio.run(send(*sys.argv[1:]))

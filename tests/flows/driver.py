"""`dnb`, with one fault in its writes to S3: driver.py FAULT AT ARGUMENT...

AT is the number of a write, or the end of its key. Each write is named on standard output before it is made.
"""

import asyncio
import itertools
import os
import signal
import sys

from aiobotocore.client import AioBaseClient
from botocore.exceptions import EndpointConnectionError

from dnb.cli import main

WRITES = {"PutObject", "CopyObject", "CompleteMultipartUpload", "DeleteObject", "DeleteObjects"}


async def kill():
    os.kill(os.getpid(), signal.SIGKILL)


async def disconnect():
    raise EndpointConnectionError(endpoint_url=os.environ["AWS_ENDPOINT_URL"])


async def hang():
    await asyncio.Event().wait()


def inject(fault, at):
    call, numbers, faults = AioBaseClient._make_api_call, itertools.count(1), [fault]

    async def faulty(client, operation, parameters):
        if operation in WRITES:
            key, number = parameters.get("Key", ""), next(numbers)
            print("write:", operation, key, flush=True)
            if faults and (number == int(at) if at.isdigit() else key.endswith(at)):
                await faults.pop()()
        return await call(client, operation, parameters)

    AioBaseClient._make_api_call = faulty


if __name__ == "__main__":
    inject({"kill": kill, "disconnect": disconnect, "hang": hang}[sys.argv[1]], sys.argv[2])
    main(sys.argv[3:])

"""Driver test helpers. Test bytes are built from the published formats, independently of the simulators."""

from functools import reduce
from itertools import pairwise
from operator import xor

from ethotag.host.devices.driver import Listen, Read, Send
from ethotag.host.devices.timing.chunk_builder import LiveChunkBuilder


def decode_packets(driver, packets, builder=None):
    """Feed `packets` to `driver` 1 ms apart, and return the resulting chunks."""
    builder, chunks = builder or LiveChunkBuilder(driver), []
    for index, packet in enumerate(packets):
        driver.feed(packet)
        builder.add_samples(driver.pop_samples(), index / 1000)
        chunks += builder.pop_chunks()
    driver.flush()
    builder.add_samples(driver.pop_samples(), len(packets) / 1000)
    builder.finish_connection(len(packets) / 1000)
    return chunks + builder.pop_chunks()


def get_rows(chunks):
    return [tuple(row) for chunk in chunks for row in chunk.counts.tolist()]


def split_randomly(data, rng, max_bytes=60):
    offsets = [0]
    while offsets[-1] < len(data):
        offsets.append(offsets[-1] + rng.randint(1, max_bytes))
    return [data[start:stop] for start, stop in pairwise(offsets)]


def run_commands(driver, commands, replies, delayed_data=b""):
    """Run `commands` against a table of `replies` (key "default" matches any), and return the bytes sent.

    `delayed_data` is transmitted during the first `Listen`, but arrives only just before the next reply.
    """
    sent_commands, result, has_listened = [], None, False
    while True:
        try:
            request = commands.send(result)
        except StopIteration:
            return sent_commands
        has_listened |= isinstance(request, Listen)
        expects_reply = isinstance(request, Read) or (isinstance(request, Send) and request.reply_key)
        if delayed_data and has_listened and expects_reply:
            driver.feed(delayed_data)
            delayed_data = b""
        result = replies[request.characteristic[:8]] if isinstance(request, Read) else None
        if isinstance(request, Send):
            assert driver.allows(request)
            sent_commands.append(request.data)
            if reply := replies.get(request.data, replies.get("default")):
                driver.feed(reply)
            result = driver.replies.pop(request.reply_key, None)


def encode_tsnd151_frame(code, parameters):
    body = bytes([0x9A, code]) + parameters
    return body + bytes([reduce(xor, body)])

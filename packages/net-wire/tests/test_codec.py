import random
import tracemalloc

import msgpack
import numpy as np
import pytest

from net_wire import FormatError, decode, encode


@pytest.mark.parametrize("dtype", ["bool", "int16", "uint8", "int64", "float32", ">f8"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
def test_an_array_keeps_its_values_whatever_its_order_in_memory(dtype, shape):
    array = np.asarray(np.random.default_rng(0).random(shape) * 3 - 0.9).clip(0).astype(dtype)
    again = decode(encode({"x": [np.asarray(array).T]}))["x"][0]
    assert (again.dtype.name, again.shape) == (array.dtype.name, shape[::-1])
    assert (again == array.T).all() and again.flags.writeable and again.flags.aligned


def test_an_array_is_a_map_of_little_endian_bytes():
    plain = msgpack.unpackb(encode(np.array([[1, 256]], ">i2")))
    assert plain == {"dtype": "int16", "shape": [1, 2], "data": b"\1\0\0\1"}


def test_any_byte_but_zero_is_true():
    flags = decode(msgpack.packb({"dtype": "bool", "shape": [3], "data": b"\0\1\xfe"}))
    assert flags.tobytes() == b"\0\1\1"


@pytest.mark.parametrize("value", [np.array([print]), np.array(["a"]), {1, 2}, object()])
def test_nothing_is_pickled(value):
    with pytest.raises(TypeError, match="expected"):
        encode(value)


def array(dtype="int32", shape=(1,), data=bytes(4)):
    return msgpack.packb({"dtype": dtype, "shape": shape, "data": data})


BOMBS = {
    "a huge array": (array(shape=[2**30, 2**30]), "has 4 bytes"),
    "a huge empty array": (array(shape=[0] + [2**30] * 7, data=b""), "limits"),
    "a negative size": (array(shape=[-1, -1]), "shape"),
    "many axes": (array(shape=[1] * 9), "shape"),
    "objects": (array("object"), "dtype"),
    "a huge list": (b"\xdd\xff\xff\xff\xff", "limits"),
    "a huge map": (b"\xdf\xff\xff\xff\xff", "limits"),
    "huge bytes": (b"\xc6\xff\xff\xff\xff", "limits"),
    "a long string": (msgpack.packb("x" * 4097), "limits"),
    "deep lists": (b"\x91" * 10**6, "limits"),
    "deep long lists": (b"\xdc\x10\x00" * 10**6, "limits"),
    "many small lists": (msgpack.packb([[[]] * 4096] * 4096), "262,144 values"),
    "an extension": (msgpack.packb(msgpack.ExtType(1, b"x")), "limits"),
    "a list as a key": (b"\x81\x90\x00", "limits"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_input_past_a_limit_is_refused_in_bounded_memory(name):
    data, message = BOMBS[name]
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=message):
            decode(data)
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()


def test_changed_bytes_give_a_value_or_a_format_error():
    good, generator, refused = encode({"op": "step", "x": [np.ones((2, 3)), 1.5, None]}), random.Random(0), 0
    for _ in range(5000):
        data = bytearray(good)
        for _ in range(generator.randint(1, 3)):
            data[generator.randrange(len(data))] = generator.randrange(256)
        try:
            decode(bytes(data))
        except FormatError:
            refused += 1
    assert 1000 < refused < 5000

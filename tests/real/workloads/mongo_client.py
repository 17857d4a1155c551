"""Sends {"ping": 1, "$db": "admin"} as an OP_MSG to the port in argv[1], and prints the reply without its header."""
import socket
import struct
import sys

fields = b"\x10ping\0\1\0\0\0" + b"\x02$db\0\6\0\0\0admin\0" + b"\0"
document = struct.pack("<i", 4 + len(fields)) + fields
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
    connection.sendall(struct.pack("<5ib", 21 + len(document), 1, 0, 2013, 0, 0) + document)
    reply = connection.makefile("rb")
    print(reply.read(struct.unpack("<4i", reply.read(16))[0] - 16))

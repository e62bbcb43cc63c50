#!/usr/bin/python3
"""A portmapper on loopback whose replies are, in turn: truncated, endless, random, and one byte at a time."""
import contextlib
import random
import socket
import time


def truncated(peer):
    peer.sendall(b"\x80\0\0\x40" + bytes(10))


def endless(peer):
    while True:
        peer.sendall(b"\0\1\0\0" + bytes(65536))


def noise(peer):
    peer.sendall(b"\x80\0\0\x40" + random.Random(1).randbytes(64))


def drip(peer):
    peer.sendall(b"\x80\1\0\0")
    while True:
        peer.sendall(b"\0")
        time.sleep(0.5)


listener = socket.create_server(("127.0.0.1", 111))
print("listening", flush=True)
for reply in truncated, endless, noise, drip:
    with listener.accept()[0] as peer, contextlib.suppress(ConnectionError):
        peer.recv(4096)
        reply(peer)

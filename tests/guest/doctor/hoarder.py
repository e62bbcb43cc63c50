#!/usr/bin/python3
"""Takes every inotify instance that its user may have, with two watches each."""
import ctypes
import signal

libc = ctypes.CDLL(None)
while (instance := libc.inotify_init()) >= 0:
    for folder in b"/etc", b"/usr":
        libc.inotify_add_watch(instance, folder, 0x100)
print("full", flush=True)
signal.pause()

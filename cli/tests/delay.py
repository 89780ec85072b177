"""Hands each packet that is routed to a TUN device back to the kernel after a delay. Not every kernel has netem."""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
MAX_WAITING = 10_000

device, delay_s = sys.argv[1], int(sys.argv[2]) / 1000
tun = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH", device.encode(), IFF_TUN | IFF_NO_PI))
waiting = deque()
while True:
    if select.select([tun], [], [], max(waiting[0][0] - time.monotonic(), 0) if waiting else None)[0]:
        packet = os.read(tun, 65536)
        if len(waiting) < MAX_WAITING:
            waiting.append((time.monotonic() + delay_s, packet))
    while waiting and waiting[0][0] <= time.monotonic():
        os.write(tun, waiting.popleft()[1])

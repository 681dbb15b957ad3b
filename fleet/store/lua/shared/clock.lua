-- Redis's clock, in milliseconds: the one that every host agrees on.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

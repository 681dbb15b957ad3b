-- Give a kept page to a replay's request, unless another has it, and note it under that one's turn.
-- KEYS: turns
-- ARGV: the page's id, the turn, a token of the caller's that makes the call safe to repeat
-- Returns 1 if the page is the caller's, or else 0.
local turns, page, turn, taker = KEYS[1], unpack(ARGV)
if redis.call('HSETNX', turns, page, taker) == 1 then redis.call('HSET', turns, turn, page) end
return redis.call('HGET', turns, page) == taker and 1 or 0

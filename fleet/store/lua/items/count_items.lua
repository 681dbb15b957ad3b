-- Count the items atomically. A full Redis would refuse the same commands in a MULTI.
-- KEYS: staged items, items
-- ARGV: none
-- Returns the number of items in both.
return redis.call('LLEN', KEYS[1]) + redis.call('LLEN', KEYS[2])

-- Count the items at one instant. A full Redis would refuse the same in a transaction.
-- KEYS: staged items, items
return redis.call('LLEN', KEYS[1]) + redis.call('LLEN', KEYS[2])

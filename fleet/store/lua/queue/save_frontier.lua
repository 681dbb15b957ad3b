-- Copy the queue and the dupefilter atomically, in case a closing worker deletes them.
-- KEYS: queue, dupefilter, saved queue, saved dupefilter, state
-- ARGV: none
-- Returns nothing.
for i = 1, 2 do
  -- Kvrocks takes a missing source for an error.
  if redis.call('EXISTS', KEYS[i]) == 1 then redis.call('COPY', KEYS[i], KEYS[i + 2], 'REPLACE') end
end
redis.call('HSET', KEYS[5], 'saved', 1)

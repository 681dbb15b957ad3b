-- Copy the queue and the dupefilter at one instant.
-- KEYS: queue, dupefilter, saved queue, saved dupefilter
for i = 1, 2 do redis.call('COPY', KEYS[i], KEYS[i + 2], 'REPLACE') end

-- Makes evictable blobs the last to go, as if they had just been written.
-- ARGV: the keys' prefix, and then any number of names
-- include blobs
for i = 2, #ARGV do
  local entry = redis.call('HGET', ENTRIES, ARGV[i])
  if entry then
    local queue = base .. 'evictable:' .. select(3, parse(entry))
    local latest = redis.call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2] or 0
    redis.call('ZADD', queue, 'XX', string.format('%d', latest + 1), ARGV[i])
  end
end

-- Leases some of a folder's files that are yet to be sent. See store/files.py.
-- KEYS: the folder's files, the hosts that have a sender
-- ARGV: the sender's host, the ms that a lease lasts, the most files to take, and then any files
--   that it holds already, whose leases are renewed
-- Returns the paths of those taken.
-- include clock
local deadline = string.format('%d', now + ARGV[2])
redis.call('ZADD', KEYS[2], deadline, ARGV[1])
for i = 4, #ARGV do
  local score = tonumber(redis.call('ZSCORE', KEYS[1], ARGV[i])) or 0
  if score ~= 0 then redis.call('ZADD', KEYS[1], deadline, ARGV[i]) end
end
if ARGV[3] == '0' then return {} end
local paths = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now, 'LIMIT', 0, ARGV[3])
for _, path in ipairs(paths) do
  redis.call('ZADD', KEYS[1], deadline, path)
end
return paths

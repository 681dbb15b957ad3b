-- Takes blobs out of the index.
-- ARGV: the keys' prefix, what the rest are, and then any number of
--   "names", of blobs to delete
--   "unwritten" entries, whose write has failed
--   "removed" entries, which were dropped and whose bytes are now gone
-- include blobs
for i = 3, #ARGV do
  local each = ARGV[i]
  if ARGV[2] == 'names' then
    drop(each)
  elseif ARGV[2] == 'unwritten' then
    abandon(each)
  elseif redis.call('SREM', base .. 'dropped:' .. select(3, parse(each)), each) == 1 then
    count(each, 'dropped', -1)
  end
end

-- Delete keys, and fields of the crawl's state, atomically. A full Redis would refuse a MULTI.
-- KEYS: state, then the keys to delete
-- ARGV: the fields to delete
-- Returns nothing.
for i = 2, #KEYS do redis.call('UNLINK', KEYS[i]) end
for _, field in ipairs(ARGV) do redis.call('HDEL', KEYS[1], field) end

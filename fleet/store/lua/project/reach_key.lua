-- Look for a key that the call does not declare, as the crawl's scripts do with some of theirs.
-- KEYS: any other key, by which a proxy would choose a shard
-- ARGV: the key to look for
-- Returns 1 if it is there, or else 0.
redis.call('DEL', ARGV[1] .. ':absent') -- Kvrocks objects only to writes. No such key exists.
return redis.call('EXISTS', ARGV[1])

-- Gives files a new score, or removes them, unless they were downloaded anew since they were taken.
-- KEYS: the folder's files
-- ARGV: the score or "", and then the paths
for i = 2, #ARGV do
  local score = redis.call('ZSCORE', KEYS[1], ARGV[i])
  if score and tonumber(score) ~= 0 then
    if ARGV[1] == '' then
      redis.call('ZREM', KEYS[1], ARGV[i])
    else
      redis.call('ZADD', KEYS[1], ARGV[1], ARGV[i])
    end
  end
end

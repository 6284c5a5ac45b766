# Fetches a URL, with a time-out in seconds.
require "net/http"

url, seconds = URI(ARGV[0]), Float(ARGV[1])
Net::HTTP.start(url.host, url.port, open_timeout: seconds, read_timeout: seconds, max_retries: 0) do |http|
  response = http.get(url.path)
  response.value
  raise "something is missing" if response.body.bytesize < response.content_length
end

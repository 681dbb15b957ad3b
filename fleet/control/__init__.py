"""The one control loop, which sees crawls to their end, and the policies that it follows."""

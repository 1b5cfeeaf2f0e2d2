"""What the tests share: tables of cases, harnesses, and the fuzzers' generators."""

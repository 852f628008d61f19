"""What the tests share. The C headers beside these modules are on every test's include path."""

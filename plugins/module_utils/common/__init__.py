"""What every part on a host may use. It imports none of them."""

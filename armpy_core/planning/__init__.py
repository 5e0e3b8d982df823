"""From a model to stages and their plans. All of it is description: nothing here owns memory or runs."""

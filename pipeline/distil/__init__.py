"""`seqsmith distil`: the recipes for a student, and its comparison with its teacher."""

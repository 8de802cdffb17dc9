"""What the studies share.

contract     every study is prepared, and then run: in memory or, by journal, through a folder
table_study  studies that fill one table, which plan lays out in groups
search       studies that run rounds of trials, each chosen by those before
"""

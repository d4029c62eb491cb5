import argparse,cgmt_theory as ct
if __name__=='__main__': argparse.ArgumentParser().parse_args()
model=ct.Model(m=9,p=3,lam=1)
none=None
d=ct.derive(model)
f=lambda:1
s=ct.solve(model)
from __future__ import annotations
import dataclasses,cgmt_theory as ct
@dataclasses.dataclass
class A:
 x:int=1
scale=.5
def h(): return scale
model=ct.Model(m=30,p=8,k=2,lam=1,augmentation=ct.Sampled(lambda r,g:r+h()*g.standard_normal(r.shape),5000))